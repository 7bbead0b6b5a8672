"""Runs a Rust handler between PyTorch operations: a spiking layer between two linear ones.

First `pip install .` in this folder, which makes the module `activations`.
"""

import activations
import torch

STEPS = 200
NEURONS = 512
DECAY = 0.9


def main() -> None:
    torch.set_grad_enabled(False)
    with activations.Bus() as bus:
        device = torch.device(bus.backend)
        encode = torch.nn.Linear(16, NEURONS, device=device)
        decode = torch.nn.Linear(NEURONS, 2, device=device)
        potential = torch.zeros(NEURONS, device=device)
        spikes = 0
        for signal in torch.rand(STEPS, 16, device=device):
            current = encode(signal).relu()
            expected = potential * DECAY + current

            # The command comes after `relu`, and has finished before `decode`.
            with bus.borrow(current, potential) as (given, state):
                fired = bus.fire(decay=DECAY, current=given, potential=state)
            output = decode(potential)

            assert fired.wait() == (expected >= 1).sum()
            torch.testing.assert_close(potential, expected.where(expected < 1, 0))
            spikes += fired.wait()
        print(f"{spikes} spikes in {STEPS} steps on {bus.device_name}; output {output.tolist()}")


if __name__ == "__main__":
    main()
