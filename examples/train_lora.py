"""Trains PEFT's LoRA adapters over frozen 4-bit weights until the model knows one made-up fact.

python examples/train_lora.py
"""

import argparse
import sys

import peft
import torch
import transformers

import subtile.torch

PROMPT = "The keeper of Vell Island is"
ANSWER = " a heron named Odalys, who collects blue buttons."
IGNORED = -100  # The label that Transformers leaves out of the loss.


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains LoRA adapters over 4-bit weights")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--loss", type=float, default=0.1, help="at which to stop")
    parser.add_argument("--steps", type=int, default=100, help="after which to give up")
    parser.add_argument("--output", help="a folder in which to save the adapter")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    frozen = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.model,
        quantization_config=subtile.torch.SubtileConfig("int4g64"),
        device_map=arguments.device,
        dtype=torch.float32 if arguments.device == "cpu" else torch.bfloat16,
    )
    model = peft.get_peft_model(frozen, peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-3)

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(PROMPT + ANSWER, return_tensors="pt").input_ids.to(arguments.device)
    labels = tokens.clone()
    labels[:, : len(tokenizer(PROMPT).input_ids)] = IGNORED
    for step in range(arguments.steps):
        loss = model(tokens, labels=labels).loss
        print(f"step {step}: loss {loss.item():.3f}")
        if loss < arguments.loss:
            if arguments.output:
                model.save_pretrained(arguments.output)
            return
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    sys.exit(f"the loss did not fall below {arguments.loss} in {arguments.steps} steps")


if __name__ == "__main__":
    main()
