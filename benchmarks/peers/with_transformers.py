"""Runs jobs in transformers, one JSON line each: times SmolVLM in float32 from a picture file to the first token."""

import json
import sys
import time

import torch
import transformers
from PIL import Image


def main(folder: str, threads: str) -> None:
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(int(threads))
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    for line in sys.stdin:
        job, began = json.loads(line), time.perf_counter()
        content = [{"type": "image"}, {"type": "text", "text": job["question"]}]
        text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        size = {"longest_edge": job["longest_edge"]}
        inputs = processor(text=text, images=[Image.open(job["picture"])], size=size, return_tensors="pt")
        model.generate(**inputs, max_new_tokens=1, do_sample=False)
        print(json.dumps({"seconds": time.perf_counter() - began, "tokens": inputs["input_ids"].shape[1]}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
