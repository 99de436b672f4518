"""For `accelerate launch -m vit_headfair train ...`."""

from .cli import main

main()
