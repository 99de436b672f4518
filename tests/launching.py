import os
import socket
import subprocess
import sys
from pathlib import Path


def launch_two(command):
    """Runs it under `accelerate launch` with two CPU processes, and returns what it printed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port}"
    arguments = [sys.executable, *launch.split(), *command.split()]
    place = {"cwd": Path(__file__).parents[1], "env": os.environ | {"CUDA_VISIBLE_DEVICES": ""}}
    return subprocess.run(arguments, **place, check=True, timeout=600, stdout=subprocess.PIPE, text=True).stdout
