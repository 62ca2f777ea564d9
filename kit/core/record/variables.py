"""The environment variables that bear on memory or speed. Only their values are recorded."""

from __future__ import annotations

import re

# Any variable of these families may bear on it. But some take an address or a licence, so only a plain value is kept.
FAMILY = re.compile(
    r"MALLOC_|GLIBC_TUNABLES|OMP_|KMP_|ONEDNN_|DNNL_|MKL_|OPENBLAS_|TBB_|CUDA_(VISIBLE|MODULE)|OPENCV_|TCMALLOC_|MIMALLOC_"
    r"|LRU_CACHE_CAPACITY|PYTORCH_(CUDA_)?ALLOC_CONF"
)
PLAIN = re.compile(r"-?\d{0,12}|true|false|on|off", re.IGNORECASE)
# These are known by their whole names, and take any value.
KNOWN = re.compile(
    r"GLIBC_TUNABLES|MALLOC_CONF|LD_PRELOAD|LD_LIBRARY_PATH|PYTHON(MALLOC|HASHSEED|GIL|OPTIMIZE)|LRU_CACHE_CAPACITY"
    r"|G?OMP_(NUM_THREADS|STACKSIZE|PLACES|PROC_BIND|SCHEDULE|WAIT_POLICY|SPINCOUNT)|KMP_(AFFINITY|BLOCKTIME|STACKSIZE)"
    r"|(ONEDNN|DNNL)_(MAX_CPU_ISA|CPU_ISA_HINTS|DEFAULT_FPMATH_MODE)|MKL_(CBWR|ENABLE_INSTRUCTIONS|THREADING_LAYER)"
    r"|OPENBLAS_CORETYPE|CUDA_(VISIBLE_DEVICES|MODULE_LOADING)|PYTORCH_(CUDA_)?ALLOC_CONF|ARROW_DEFAULT_MEMORY_POOL"
    r"|GO(GC|MEMLIMIT|MAXPROCS)|WEB_CONCURRENCY|TOKENIZERS_PARALLELISM|NUMEXPR_NUM_THREADS"
)


def may_be_recorded(name: str, value: str) -> bool:
    return bool(KNOWN.fullmatch(name) or (FAMILY.match(name) and PLAIN.fullmatch(value)))
