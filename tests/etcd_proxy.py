"""Stands before etcd and refuses Compact, as current releases of etcd do for a user who is not root.

Usage: etcd_proxy.py HOST ETCD_ADDRESS. It prints its own address.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

etcd = grpc.insecure_channel(sys.argv[2], options=[("grpc.enable_http_proxy", 0)])


class Proxy(grpc.GenericRpcHandler):
    def service(self, handler_call_details):
        method = handler_call_details.method

        def forward(requests, context):
            if method.endswith("/Compact"):
                context.abort(grpc.StatusCode.PERMISSION_DENIED, "etcdserver: permission denied")
            try:
                yield from etcd.stream_stream(method)(requests)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(forward)


server = grpc.server(ThreadPoolExecutor(8), handlers=[Proxy()])
port = server.add_insecure_port(f"{sys.argv[1]}:0")
server.start()
print(f"listening on {sys.argv[1]}:{port}", file=sys.stderr, flush=True)
server.wait_for_termination()
