"""What onnxruntime-genai makes of a folder."""

import jobs  # isort: skip - turns telemetry off before the runtime is imported

import onnxruntime_genai as og


def greedy(folder, ids, count, search=None):
    model = og.Model(folder)
    params = og.GeneratorParams(model)
    params.set_search_options(do_sample=False, max_length=len(ids) + count, **(search or {}))
    generator = og.Generator(model, params)
    generator.append_tokens(ids)
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0)[len(ids) :].tolist()


if __name__ == "__main__":
    jobs.serve(globals())
