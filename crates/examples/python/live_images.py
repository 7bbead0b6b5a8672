"""Feeds live images to a PyTorch model, which finds the brightest spot in each.

Give it any settings of `sentinel pipeline`, as in `udp=0.0.0.0:50001 format=sls` or
`pcap=run.pcap`. With none, it takes what `sentinel source` sends, until Ctrl-C.
"""

import contextlib
import sys

import sentinel_gpu
import torch

# In place of a trained network.
BLUR = 8
model = torch.nn.Sequential(torch.nn.AvgPool2d(BLUR), torch.nn.Flatten(0))


def main() -> None:
    torch.set_grad_enabled(False)
    settings = dict(argument.split("=", 1) for argument in sys.argv[1:])
    with sentinel_gpu.Pipeline(**settings) as pipeline, contextlib.suppress(KeyboardInterrupt):
        for image in pipeline:
            pixels = torch.from_dlpack(image)  # no copy
            spot = int(model(pixels.float()[None]).argmax())
            row, column = divmod(spot, image.shape[1] // BLUR)
            print(f"image {image.sequence}: brightest at ({row * BLUR}, {column * BLUR})")
    print(f"{pipeline.stats()['lost']['no_slot']} images were lost while the model was busy")


if __name__ == "__main__":
    main()
