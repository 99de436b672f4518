"""The HeadFair ViT: its layers, pruning, timm registration and checkpoints."""
