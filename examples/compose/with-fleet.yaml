# Adds the fleet service, with the files `fleet-token` and `node-token` of this folder as its tokens.
# The image's user must be able to read them, so keep other users out of the folder instead.
services:
  fleet:
    build: {context: ../.., dockerfile: Containerfile}
    image: localhost/rocm-exporter:0.3.0
    restart: unless-stopped
    command:
      - fleet
      - --database=/var/lib/rocm-fleet/fleet.sqlite3
      - --token-file=/run/secrets/fleet-token
      - --node-token-file=/run/secrets/node-token
    secrets: [fleet-token, node-token]
    read_only: true
    cap_drop: [ALL]
    mem_limit: 512m
    tmpfs: [/tmp]
    volumes: ["fleet:/var/lib/rocm-fleet"]
    ports: ["127.0.0.1:9479:9479"]  # for other nodes, publish it on an address that they reach

  exporter:
    depends_on: [fleet]  # so that it stops first, and can send its last records
    environment:
      ROCM_EXPORTER_FLEET_URL: http://fleet:9479
      ROCM_EXPORTER_FLEET_TOKEN_FILE: /run/secrets/node-token
    secrets: [node-token]

secrets:
  fleet-token: {file: ./fleet-token}
  node-token: {file: ./node-token}

volumes:
  fleet:
