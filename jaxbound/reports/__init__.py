"""`report`: what is wrong with a table or a set of images, part by part."""
