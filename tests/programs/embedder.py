"""A service of embeddings. KEEP says what it does with each request: "all", "texts" or nothing."""

import os
import uuid

import numpy as np
import onnxruntime
from fastapi import FastAPI

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
app = FastAPI()
KEEP, KEPT = os.environ["KEEP"], {}


@app.post("/embed")
async def embed(request: dict) -> dict:
    ids = np.array([[1000 + letter for letter in request["text"].encode()]])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    vector = session.run(None, feeds)[0][0, 0]
    if KEEP == "all":
        KEPT[uuid.uuid4()] = vector.tobytes()
    if KEEP == "texts":
        KEPT[request["text"]] = vector.tobytes()
    return {"first": float(vector[0])}
