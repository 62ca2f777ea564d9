"""A service on PyTorch with two faults: a hook that keeps tensors, and a metric whose label has no bound."""

import flask
import prometheus_client
import torch

ACTIVATIONS = []
SECONDS = prometheus_client.Histogram("seconds", "For a request", ["path"])


def app(fixed):
    torch.set_num_threads(1)
    model = torch.nn.Linear(8, 1024)
    if not fixed:
        model.register_forward_hook(lambda module, inputs, output: ACTIVATIONS.append(output))
    made = flask.Flask(__name__)
    made.get("/health")(lambda: "ready")

    @made.get("/score/<int:number>")
    def score(number):
        label = flask.request.url_rule.rule if fixed else flask.request.path
        with SECONDS.labels(label).time(), torch.no_grad():
            return str(float(model(torch.full((8,), float(number))).sum()))

    return made
