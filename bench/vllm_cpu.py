"""Times vLLM over packed weights beside its own dense path, and prints a JSON object a line.

python bench/vllm_cpu.py dense int4g128 q8_0
"""

import argparse
import json
import os
import statistics
import time

import vllm
from vllm.distributed import cleanup_dist_env_and_memory

PROMPT_TOKENS, NEW_TOKENS, TURNS = 8, 24, 3


def tokens_per_second(engine: vllm.LLM, batch: int) -> float:
    """The prompts' time is included."""
    prompts = [{"prompt_token_ids": [*range(i, i + PROMPT_TOKENS)]} for i in range(batch)]
    sampling = vllm.SamplingParams(temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True)
    start = time.perf_counter()
    engine.generate(prompts, sampling, use_tqdm=False)
    return batch * NEW_TOKENS / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times vLLM beside its dense path")
    parser.add_argument("weights", nargs="+", help="`dense` or a format")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32")
    arguments = parser.parse_args()
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    for weights in arguments.weights:
        packed = {"quantization": "subtile", "additional_config": {"subtile": {"format": weights}}}
        engine = vllm.LLM(
            arguments.model,
            dtype=arguments.dtype,
            enforce_eager=True,
            enable_prefix_caching=False,
            max_model_len=128,
            max_num_batched_tokens=128,
            kv_cache_memory_bytes=1 << 28,
            gpu_memory_utilization=0.1,
            **({} if weights == "dense" else packed),
        )
        for batch in (1, 8):
            rate = statistics.median(tokens_per_second(engine, batch) for _ in range(TURNS))
            record = {"weights": weights, "batch": batch, "tokens_per_second": round(rate, 1)}
            print(json.dumps(record), flush=True)
        engine.llm_engine.engine_core.shutdown()
        cleanup_dist_env_and_memory()


if __name__ == "__main__":
    main()
