"""Reads the answer of a server that may be broken."""

import aiohttp

MAX_BYTES = 64 << 20


async def read_answer(response: aiohttp.ClientResponse) -> bytearray:
    """Raises ValueError unless it is a success of bounded size."""
    if response.status != 200:
        raise ValueError(f"HTTP {response.status} {response.reason}")
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_BYTES:
            raise ValueError(f"the answer is larger than {MAX_BYTES >> 20} MiB")
    return body
