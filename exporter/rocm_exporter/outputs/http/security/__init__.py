"""What --web.config.file asks for: TLS, passwords, headers and a rate limit."""
