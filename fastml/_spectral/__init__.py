"""A few extreme eigenvectors of large symmetric matrices, and the embeddings of graphs that they give."""
