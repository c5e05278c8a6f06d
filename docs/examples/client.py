"""Lists a cluster's devices, runs a command on half a GPU, and prints its output.

pip install grpcio grpcio-tools
PYTHONPATH=proto python docs/examples/client.py 127.0.0.1:7077
"""

import sys
import uuid

import grpc


def main(master: str) -> int:
    app_messages = grpc.protos("allot/v1/application.proto")
    messages, services = grpc.protos_and_services("allot/v1/cluster_service.proto")
    cluster = services.ClusterServiceStub(grpc.insecure_channel(master))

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
    sys.exit(main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:7077"))
