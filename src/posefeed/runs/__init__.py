"""What a training run stores: its folder, its model file and its sample frames."""
