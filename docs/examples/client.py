"""Lists a cluster's devices, runs a command on half a GPU, and prints its output.

pip install grpcio grpcio-tools
PYTHONPATH=proto python docs/examples/client.py 127.0.0.1:7077 FOLDER

FOLDER has the master's master.crt and admin.token.
"""

import sys
import uuid
from pathlib import Path

import grpc


def connect(master: str, folder: Path) -> grpc.Channel:
    tls = grpc.ssl_channel_credentials((folder / "master.crt").read_bytes())
    token = grpc.access_token_call_credentials((folder / "admin.token").read_text().strip())
    name = [("grpc.ssl_target_name_override", "allot-master")]
    return grpc.secure_channel(master, grpc.composite_channel_credentials(tls, token), name)


def main(master: str, folder: Path) -> int:
    app_messages = grpc.protos("allot/v1/application.proto")
    messages, services = grpc.protos_and_services("allot/v1/cluster_service.proto")
    cluster = services.ClusterServiceStub(connect(master, folder))

    token = ""
    while True:
        page = cluster.ListDevices(messages.ListDevicesRequest(page_token=token))
        for usage in page.devices:
            print(usage.worker_id, usage.resource, usage.device.address, "used:", usage.used)
        if not (token := page.next_page_token):
            break

    submission = messages.SubmitRequest(
        idempotency_key=str(uuid.uuid4()),  # makes it safe to send again
        command={"argv": ["printenv", "ALLOT_RESOURCES"]},
        request={"resources": {"gpu": "0.5"}},
    )
    app = cluster.Submit(submission).application
    for change in cluster.Watch(messages.WatchRequest(app_id=app.id)):  # ends when the application does
        app = change.application
        print(app.id, app.reason.summary)
    for chunk in cluster.ReadLogs(app_messages.ReadLogsRequest(app_id=app.id)):
        print(chunk.stdout.decode(errors="replace"), end="")
    return 0 if app.state == app_messages.APPLICATION_STATE_FINISHED else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
