"""What models that the train stage fits have in common, and the smaller ones among them."""
