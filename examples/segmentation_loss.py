"""Trains a small network to outline bright blobs, with the fused loss, and labels its pixels with the fused argmax."""

import torch
from torch import nn

import torch_indexops

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)

scenes = torch_indexops.interpolate(torch.randn(8, 1, 6, 6, device=device), 128, mode="bicubic")
labels = torch.bucketize(scenes[:, 0], torch.tensor([-0.5, 0.5], device=device))
images = scenes + 0.3 * torch.randn_like(scenes)

# The logits come out at a quarter of the resolution, as in most segmentation heads.
network = nn.Sequential(nn.Conv2d(1, 16, 4, stride=4), nn.ReLU(), nn.Conv2d(16, 3, 3, padding=1)).to(device)
optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
for step in range(81):
    loss = torch_indexops.interpolate_cross_entropy(network(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        print(f"step {step:2}: loss {loss.item():.3f}")

predicted = torch_indexops.interpolate_argmax(network(images), labels.shape[1:])
print(f"pixel accuracy {(predicted == labels).float().mean():.1%}")
