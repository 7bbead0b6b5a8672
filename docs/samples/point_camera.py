"""Sends a GigE Vision camera's stream to a port where `sentinel pipeline --format gvsp` listens.

Usage: point_camera.py CAMERA_ADDRESS HOST_ADDRESS PORT
"""

import ipaddress
import signal
import sys

import gi

gi.require_version("Aravis", "0.8")
from gi.repository import Aravis  # noqa: E402

# The standard's registers for the first stream channel.
STREAM_PORT = 0x0D00
STREAM_ADDRESS = 0x0D18


def main(camera_address: str, host_address: str, port: int) -> None:
    """Streams until Ctrl-C. Aravis sends the heartbeats without which a camera stops."""
    camera = Aravis.Camera.new(camera_address)
    device = camera.get_device()
    device.write_register(STREAM_ADDRESS, int(ipaddress.IPv4Address(host_address)))
    device.write_register(STREAM_PORT, port)
    camera.set_acquisition_mode(Aravis.AcquisitionMode.CONTINUOUS)
    camera.start_acquisition()
    try:
        signal.pause()
    except KeyboardInterrupt:
        camera.stop_acquisition()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
