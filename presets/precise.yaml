description: Always the likeliest token, so the same question gets the same answer.
do_sample: false
