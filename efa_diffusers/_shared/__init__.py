"""What both packages use. Nothing here imports diffusers or timm."""
