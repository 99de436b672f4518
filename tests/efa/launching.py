import socket
import subprocess
import sys


def launch_two(command):
    """Runs it under `accelerate launch` with two processes, and returns what it printed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port}"
    arguments = [sys.executable, *launch.split(), *command.split()]
    return subprocess.run(arguments, check=True, timeout=300, stdout=subprocess.PIPE, text=True).stdout
