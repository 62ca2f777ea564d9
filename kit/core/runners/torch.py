"""PyTorch: a program that torch.export saved, or an nn.Module that the kit pickled."""

from __future__ import annotations

from typing import Any

from ..errors import InputError
from .base import UNBOUNDED, Backend, Capacity, DescribedInput, Description, Model, Remedy, Setting, Settings


class Torch:
    def __init__(self, model: Model, settings: Settings) -> None:
        import inspect
        import pickle

        import torch

        self.torch, self.settings = torch, settings
        if "threads" in settings:
            torch.set_num_threads(settings["threads"])
        self.device = torch.device(settings["device"])
        if self.device.type == "cuda" and not torch.cuda.is_available():
            raise RuntimeError("this PyTorch finds no CUDA device")
        self.program = None
        if model["path"].lower().endswith(".pt2"):
            from torch.export.passes import move_to_device_pass

            self.program = move_to_device_pass(torch.export.load(model["path"]), self.device)
            self.module = self.program.module()
        else:
            with open(model["path"], "rb") as file:
                self.module = pickle.load(file).to(self.device)
            parameters = inspect.signature(self.module.forward).parameters
            self.takes_names = all(recipe["name"] in parameters for recipe in model["inputs"])
        floats = (each.dtype for each in self.module.parameters() if each.is_floating_point())
        self.float_type = next(floats, torch.float32)

    def arguments(self, tensors: dict[str, Any]) -> tuple[Any, Any]:
        if self.program is None:
            return ((), tensors) if self.takes_names else (tuple(tensors.values()), {})
        specs = [spec.arg for spec in self.program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
        flat = [tensors.get(spec.name, getattr(spec, "value", None)) for spec in specs]
        return tuple(self.torch.utils._pytree.tree_unflatten(flat, self.program.call_spec.in_spec))

    def infer(self, feeds: dict[str, Any]) -> list[Any]:
        torch, tensors = self.torch, {}
        for name, array in feeds.items():
            # numpy has no bfloat16, so such an input comes as float32.
            dtype = self.float_type if array.dtype == "float32" and self.float_type.itemsize < 4 else None
            tensors[name] = torch.from_numpy(array).to(self.device, dtype)
        positional, named = self.arguments(tensors)
        with getattr(torch, self.settings["mode"])():
            result = self.module(*positional, **named)
        outputs = [each.detach() for each in torch.utils._pytree.tree_leaves(result) if torch.is_tensor(each)]
        arrays = [(each.float() if each.dtype == torch.bfloat16 else each).cpu().numpy() for each in outputs]
        if self.settings.get("empty_cache"):
            del result, outputs, tensors, positional, named
            torch.cuda.empty_cache()
        return arrays

    def for_caller(self) -> Torch:
        return self


def describe(path: str, settings: Settings) -> Description:
    import torch

    program = torch.export.load(path)
    nodes = {node.name: node for node in program.graph.nodes if node.op == "placeholder"}
    given = [nodes[name] for name in program.graph_signature.user_inputs if isinstance(name, str) and name in nodes]
    given = [node for node in given if torch.is_tensor(node.meta["val"])]
    sizes = [getattr(getattr(size, "node", None), "expr", size) for node in given for size in node.meta["val"].shape]
    # A symbol goes by the first place that has it. One that other sizes are worked out from keeps its own name.
    in_formulas = {
        symbol for size in sizes if not isinstance(size, int) and not size.is_Symbol for symbol in size.free_symbols
    }
    names = {symbol: str(symbol) for symbol in in_formulas.intersection(sizes)}
    return {"inputs": [_described(node, program, names) for node in given]}


def _described(node: Any, program: Any, names: dict[Any, str]) -> DescribedInput:
    dtype = str(node.meta["val"].dtype).removeprefix("torch.").replace("bfloat16", "float32")
    dims: list[Any] = []
    limits, steps = [], []
    for position, size in enumerate(node.meta["val"].shape):
        size = getattr(getattr(size, "node", None), "expr", size)
        if isinstance(size, int) or size.is_Integer:
            dims.append(int(size))
            limits.append((int(size), int(size)))
            steps.append(1)
            continue
        if len(size.free_symbols) != 1:
            raise InputError(f"{node.name}[{position}] depends on several sizes ({size}). Use a workload file.")
        (symbol,) = size.free_symbols
        bounds = program.range_constraints[symbol]
        # An export gives 2 for a lower bound of 1, and takes 1 all the same.
        least = 1 if size.is_Symbol and bounds.lower <= 2 else int(size.subs(symbol, max(1, bounds.lower)))
        most = int(size.subs(symbol, bounds.upper)) if bounds.upper < UNBOUNDED else UNBOUNDED
        is_formula = not size.is_Symbol and names.get(symbol) == str(symbol)
        dims.append(str(size) if is_formula else names.setdefault(size, f"{node.name}[{position}]"))
        limits.append((least, most))
        steps.append(int(size.coeff(symbol)))
    spec = DescribedInput(name=node.name, dtype=dtype, dims=dims, limits=limits, steps=steps)
    if tables := [user.args[0] for user in node.users if str(user.target).startswith("aten.embedding")]:
        spec["table_rows"] = min(int(table.meta["val"].shape[0]) for table in tables)
    return spec


# The default is PyTorch's own. Either of the others would hide a leak of autograd's graphs from one who uses neither.
MODE = Setting("The gradient mode of each call", ("inference_mode", "no_grad", "enable_grad"), "enable_grad")
CACHES_OFF = Remedy.by_variables("oneDNN's caches off", LRU_CACHE_CAPACITY="1", ONEDNN_PRIMITIVE_CACHE_CAPACITY="0")
CAPACITIES = tuple(
    Capacity(name, 1024, f'os.environ["{name}"] = "ENTRIES"  # before importing torch', least=least)
    for name, least in (("LRU_CACHE_CAPACITY", 1), ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", 0))
)
ON_THE_GPU = (
    Remedy.by_variables("expandable segments", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True"),
    Remedy.by_variables("large blocks kept whole", PYTORCH_CUDA_ALLOC_CONF="max_split_size_mb:128"),
)

BACKEND = Backend(
    name="torch",
    module="torch",
    packages=("torch",),
    oldest="2.6",
    suffixes=(".pt2",),
    runner=Torch,
    settings={
        "device": Setting("cpu, cuda, or one GPU such as cuda:1", str, "cpu"),
        "mode": MODE,
        "threads": Setting("Threads for inference", int),
        "empty_cache": Setting("Give the GPU's free memory back after each call", bool),
    },
    variables={
        "LRU_CACHE_CAPACITY": "Entries in PyTorch's cache of oneDNN's kernels",
        "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "Entries in oneDNN's own cache",
        "PYTORCH_CUDA_ALLOC_CONF": "Settings of the GPU's caching allocator",
    },
    known_errors={
        r"finds no CUDA device": "Use a machine where `nvidia-smi` works, and a CUDA build of PyTorch.",
    },
    if_unreadable="It must be a file of torch.export.save, from this release of PyTorch or earlier.",
    caches_off=CACHES_OFF,
    capacities=CAPACITIES,
    remedies=(CACHES_OFF,),
    also_needs=lambda settings: {"nvidia-ml-py": None} if settings["device"].startswith("cuda") else {},
    loads_once={".pt2": "torch.export.load keeps some KiB of each load in PyTorch's caches, so it was called once."},
    describe=describe,
    is_on_a_gpu=lambda settings: settings["device"].startswith("cuda"),
    unmeasured_device=lambda settings: None if settings["device"].startswith(("cpu", "cuda")) else settings["device"],
)
