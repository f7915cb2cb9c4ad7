"""The plug-in behind `vllm serve MODEL --quantization subtile`.

vLLM calls `register` in each of its processes, also for users who never ask for subtile. So this
file imports only what vLLM has loaded anyway, and the rest is imported once it is asked for.
"""

import functools
from typing import Any

from subtile import Error

NAME = "subtile"
#: The first and last releases of vLLM whose interfaces this was written against.
VERSIONS = ((0, 32), (0, 36))


@functools.cache
def register() -> None:
    """The entry point in the group `vllm.general_plugins`."""
    import vllm
    from vllm.engine.arg_utils import EngineArgs

    is_supported = VERSIONS[0] <= vllm.__version_tuple__[:2] <= VERSIONS[1]
    if is_supported:
        from subtile.vllm import _config  # noqa: F401 (it registers as it is imported)
    create = EngineArgs.create_engine_config

    # vLLM has no hook by which a quantisation method chooses its loader or opens a GGUF. Its own
    # GGUF plug-in wraps `EngineArgs` too.
    @functools.wraps(create)
    def create_engine_config(arguments: Any, *args: Any, **kwargs: Any) -> Any:
        if arguments.quantization == NAME:
            if not is_supported:
                first, last = (".".join(map(str, each)) for each in VERSIONS)
                raise Error(f"subtile supports vLLM {first} to {last}, not {vllm.__version__}")
            if arguments.model.lower().endswith(".gguf"):
                from subtile.vllm._loading import point_at_gguf

                point_at_gguf(arguments)
        config = create(arguments, *args, **kwargs)
        if config.model_config.quantization == NAME:
            from subtile.vllm._loading import choose_loader

            choose_loader(config)
        return config

    EngineArgs.create_engine_config = create_engine_config
