"""The tensor operations that DeepSeek-V4 and its training are made of."""
