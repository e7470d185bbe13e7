"""A loopback EMR API with injectable faults. It runs a single node's step on a thread."""

import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from foldstat.runners.emr.pass_server import serve_passes

DISCONNECT = "disconnect"  # The request is executed, and its response is lost.
THROTTLE = (400, "ThrottlingException")
REJECT = (400, "ValidationException")
SERVER_ERROR = (500, "InternalServerError")


class LocalEmrApi(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = defaultdict(list)  # By operation.
        self.faults = defaultdict(list)  # By operation; each request consumes one.
        self.step_state = "PENDING"
        self.runs_steps = True

    def execute_operation(self, operation, request):
        match operation:
            case "RunJobFlow":
                return {"JobFlowId": "j-1"}
            case "AddJobFlowSteps":
                if self.runs_steps:
                    self.step_state = "RUNNING"
                    args = request["Steps"][0]["HadoopJarStep"]["Args"]
                    threading.Thread(target=self._run_step, args=args[-2:], daemon=True).start()
                return {"StepIds": ["s-1"]}
            case "DescribeStep":
                return {"Step": {"Status": {"State": self.step_state}}}
            case "DescribeCluster":
                cluster = {"Id": "j-1", "Status": {"State": "STARTING"}, "Applications": []}
                return {"Cluster": cluster | {"ReleaseLabel": "emr-7.14.0"}}
        return {}

    def _run_step(self, exchange_uri, idle_timeout_seconds):
        final_state = "FAILED"
        try:
            serve_passes(exchange_uri, float(idle_timeout_seconds))
            final_state = "COMPLETED"
        finally:
            self.step_state = final_state


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        api = self.server
        operation = self.headers["X-Amz-Target"].rpartition(".")[2]
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        api.requests[operation].append(request)
        fault = api.faults[operation].pop(0) if api.faults[operation] else None
        if isinstance(fault, tuple):
            status, response = fault[0], {"__type": fault[1], "message": "injected fault"}
        else:
            status, response = 200, api.execute_operation(operation, request)
        if fault != DISCONNECT:
            body = json.dumps(response).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
