"""The media that hold domains, in deepseek-harness's formats."""
