"""Trains LoRA adapters over frozen 4-bit weights until the model knows one made-up fact.

python examples/train_lora.py
"""

import argparse
import sys

import torch
import transformers

import subtile.torch

PROMPT = "The keeper of Vell Island is"
ANSWER = " a heron named Odalys, who collects blue buttons."
IGNORED = -100  # The label that Transformers leaves out of the loss.
RANK = 8


class Adapted(torch.nn.Module):
    """A frozen layer plus a trained product of low rank, which starts at zero."""

    def __init__(self, frozen: subtile.torch.Linear) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = torch.nn.Linear(frozen.in_features, RANK, bias=False)
        self.up = torch.nn.Linear(RANK, frozen.out_features, bias=False)
        torch.nn.init.zeros_(self.up.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.frozen(x) + self.up(self.down(x.float())).to(x.dtype)
        return y


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains LoRA adapters over 4-bit weights")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--loss", type=float, default=0.1, help="at which to stop")
    parser.add_argument("--steps", type=int, default=100, help="after which to give up")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    model = subtile.torch.from_pretrained(arguments.model, "int4g64", device=arguments.device)
    model.requires_grad_(False)
    for block in model.model.layers:
        block.self_attn.q_proj = Adapted(block.self_attn.q_proj).to(arguments.device)
        block.self_attn.v_proj = Adapted(block.self_attn.v_proj).to(arguments.device)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-3)

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(PROMPT + ANSWER, return_tensors="pt").input_ids.to(arguments.device)
    labels = tokens.clone()
    labels[:, : len(tokenizer(PROMPT).input_ids)] = IGNORED
    for step in range(arguments.steps):
        loss = model(tokens, labels=labels).loss
        print(f"step {step}: loss {loss.item():.3f}")
        if loss < arguments.loss:
            return
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    sys.exit(f"the loss did not fall below {arguments.loss} in {arguments.steps} steps")


if __name__ == "__main__":
    main()
