"""`openai.chat.completions`."""
