"""From a call's arguments to the people of each image, and the values drawn for them."""
