"""Generates text with a model whose linear layers are packed.

python examples/generate.py "Why is the sky blue?"
python examples/generate.py --model smollm2-q4_k_m.gguf "Why is the sky blue?"
"""

import argparse
from pathlib import Path

import torch
import transformers

import subtile.torch


def main() -> None:
    parser = argparse.ArgumentParser(description="Answers a question with a quantised model")
    parser.add_argument("question")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--checkpoint", help="a GGUF file or a folder with that model's weights")
    parser.add_argument("--format", default="int4g64", help="for layers that are not yet packed")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--tokens", type=int, default=64)
    arguments = parser.parse_args()

    model = subtile.torch.from_pretrained(
        arguments.model, arguments.format, checkpoint=arguments.checkpoint, device=arguments.device
    )
    if (path := Path(arguments.model)).is_file():
        tokenizer = transformers.AutoTokenizer.from_pretrained(path.parent, gguf_file=path.name)
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    chat = [{"role": "user", "content": arguments.question}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    streamer = transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    model.generate(**inputs.to(model.device), max_new_tokens=arguments.tokens, streamer=streamer)


if __name__ == "__main__":
    main()
