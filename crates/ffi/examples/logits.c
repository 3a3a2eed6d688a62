// Runs its own decoding loop: continues a text with the likeliest token, six times.
//
//   ./logits HuggingFaceTB/SmolLM2-135M-Instruct "The capital of France is"

#include <corewise.h>
#include <stdio.h>
#include <stdlib.h>

enum { STEPS = 6 };

static void check(corewise_status status) {
    if (status != COREWISE_STATUS_OK) {
        fprintf(stderr, "error: %s\n", corewise_last_error());
        exit(1);
    }
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL TEXT\n", argv[0]);
        return 2;
    }
    corewise_model *model;
    corewise_session *session;
    corewise_sizes sizes;
    check(corewise_model_load(argv[1], NULL, &model));
    check(corewise_model_sizes(model, &sizes));
    check(corewise_session_new(model, &session));

    uint32_t *tokens = calloc(sizes.context_length + STEPS, sizeof *tokens);
    float *logits = calloc(sizes.vocab_size, sizeof *logits);
    size_t count, fed = 0;
    check(corewise_tokenize(model, argv[2], true, tokens, sizes.context_length, &count));
    for (int step = 0; step < STEPS; step++) {
        check(corewise_feed(session, tokens + fed, count - fed));
        check(corewise_logits(session, logits, sizes.vocab_size));
        uint32_t best = 0;
        for (uint32_t token = 1; token < sizes.vocab_size; token++) {
            if (logits[token] > logits[best]) best = token;
        }
        fed = count;
        tokens[count++] = best;
    }

    // The first call only asks for the length.
    size_t length = 0;
    corewise_detokenize(model, tokens, count, NULL, 0, &length);
    char *text = malloc(length + 1);
    check(corewise_detokenize(model, tokens, count, text, length + 1, &length));
    puts(text);

    free(text);
    free(logits);
    free(tokens);
    corewise_session_free(session);
    corewise_model_free(model);
    return 0;
}
