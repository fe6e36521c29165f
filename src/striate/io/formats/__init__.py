"""One family of image file formats a module. `striate.io.image_files` chooses between them."""
