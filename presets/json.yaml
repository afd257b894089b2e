description: The reply is a JSON object. Put your own schema in json_schema.
do_sample: false
repetition_penalty: 1.0
no_repeat_ngram_size: 0
json_schema:
  type: object
