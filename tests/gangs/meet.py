"""A member of a gang: meets the others at MASTER_ADDR:MASTER_PORT, where rank 0 prints what each was given."""

import os
import socket
import time

env = os.environ
place = (env["MASTER_ADDR"], int(env["MASTER_PORT"]))
card = env["CUDA_VISIBLE_DEVICES"].split(",")[int(env["LOCAL_RANK"])]
assert card == env["ALLOT_RESOURCE_GPU"], "cuda:$LOCAL_RANK is another member's card"
mine = f"{env['RANK']}:{env['LOCAL_RANK']}/{env['LOCAL_WORLD_SIZE']}:{card}"
if "GLOO_SOCKET_IFNAME" in env:
    mine += f"@{env['GLOO_SOCKET_IFNAME']}"
if env["RANK"] == "0":
    with socket.create_server(place) as server:
        others = [server.accept()[0].makefile().read() for _ in range(int(env["WORLD_SIZE"]) - 1)]
    print(*sorted([mine, *others]))
else:
    while True:
        try:
            with socket.create_connection(place) as connection:
                connection.sendall(mine.encode())
            break
        except ConnectionRefusedError:
            time.sleep(0.02)
