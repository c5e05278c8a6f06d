"""A script for torchrun that knows nothing of Allot: trains a model with DistributedDataParallel, on GPUs if it can."""

import os

import torch
import torch.distributed as dist

has_gpus = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if has_gpus else torch.device("cpu")
if has_gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if has_gpus else "gloo")
rank, size = dist.get_rank(), dist.get_world_size()

torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).to(device))
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    inputs = torch.randn(16, 4, device=device)
    optimiser.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True)).backward()
    optimiser.step()

weights = model.module.weight.detach()
everyones = [torch.empty_like(weights) for _ in range(size)]
dist.all_gather(everyones, weights)
assert all(torch.equal(weights, theirs) for theirs in everyones), "the ranks have different models"
assert torch.allclose(weights, torch.ones_like(weights), atol=0.01), weights
if rank == 0:
    print(f"DDP trained one model on {size} ranks with {dist.get_backend()}, at {os.environ['MASTER_ADDR']}")
dist.destroy_process_group()
