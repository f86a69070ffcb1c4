"""A mixture of experts: each token goes to its top-k experts, wherever they are, and comes back.

    python experts.py
    torchrun --nproc-per-node 4 experts.py

Each process has one endpoint: a GPU if there is one, or else the CPU.
"""

import argparse

import torch

import mgi

WIDTH = 64


def expert(number: int, tokens: torch.Tensor) -> torch.Tensor:
    """Stands for a trained layer. Its weights follow from its number, so any rank can check it."""
    weights = torch.randn(WIDTH, WIDTH, generator=torch.Generator().manual_seed(number))
    return torch.tanh(tokens.float() @ weights.to(tokens.device) / WIDTH**0.5).to(tokens.dtype)


def ask_experts(
    group: mgi.Group, tokens: torch.Tensor, chosen: torch.Tensor, experts: int
) -> torch.Tensor:
    """Returns answers[i, j]: the output of expert chosen[i, j] for tokens[i]."""
    count, k = chosen.shape
    slots = torch.arange(count * k, device=tokens.device)
    questions = {
        "token": tokens.repeat_interleave(k, dim=0),  # A matrix is one column.
        "expert": chosen.flatten(),
        "home": torch.full_like(slots, group.rank),
        "slot": slots,
    }
    # An expert is a partition, so each endpoint has an equal share of them.
    arrived = group.shuffle(questions, destination="expert", partitions=experts)

    rows = {name: torch.from_dlpack(arrived[name]) for name in questions}
    outputs = torch.empty_like(rows["token"])
    for number in arrived.partitions:
        its_own = rows["expert"] == number
        outputs[its_own] = expert(number, rows["token"][its_own])

    replies = {"output": outputs, "home": rows["home"], "slot": rows["slot"]}
    returned = group.shuffle(replies, destination="home", columns=["output", "slot"])

    # Rows come back in no order.
    answers = tokens.new_empty(count * k, WIDTH)
    answers[torch.from_dlpack(returned["slot"])] = torch.from_dlpack(returned["output"])
    return answers.view(count, k, WIDTH)


def main() -> None:
    parser = argparse.ArgumentParser(description="Send tokens to their experts and back.")
    parser.add_argument("--tokens", type=int, default=4096, help="on each rank")
    parser.add_argument("--experts", type=int, default=8, help="on all ranks together")
    parser.add_argument("--top-k", type=int, default=2)
    arguments = parser.parse_args()

    with mgi.Group(endpoints=1, device="cuda" if torch.cuda.is_available() else "cpu") as group:
        device = group.devices[0]
        torch.manual_seed(0)
        router = torch.randn(WIDTH, arguments.experts, device=device) / WIDTH**0.5
        torch.manual_seed(1 + group.rank)
        tokens = torch.randn(arguments.tokens, WIDTH, dtype=torch.bfloat16, device=device)

        scores, chosen = (tokens.float() @ router).topk(arguments.top_k)
        gates = scores.softmax(dim=1).unsqueeze(2)
        mixed = (gates * ask_experts(group, tokens, chosen, arguments.experts)).sum(dim=1)

        # Check against running every expert locally. Other batch sizes may change the last bit.
        local = torch.stack([expert(number, tokens) for number in range(arguments.experts)], dim=1)
        expected = (gates * local.take_along_dim(chosen.unsqueeze(2), dim=1)).sum(dim=1)
        torch.testing.assert_close(mixed, expected, rtol=0, atol=2**-7)

        total = group.all_reduce(len(tokens))
        if group.rank == 0:
            print(f"{total} tokens went to {arguments.top_k} experts each and came back right")


if __name__ == "__main__":
    main()
