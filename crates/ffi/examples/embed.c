// Prints the dot product of the first text's embedding with each other's.
//
//   ./embed sentence-transformers/all-MiniLM-L6-v2 "A cat sat." "A kitten rested." "Stocks fell."

#include <corewise.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc < 4) {
        fprintf(stderr, "usage: %s MODEL TEXT TEXT...\n", argv[0]);
        return 2;
    }
    const char *const *texts = (const char *const *)argv + 2;
    size_t count = (size_t)argc - 2;
    corewise_model *model = NULL;
    corewise_session *session = NULL;
    corewise_sizes sizes = {0};

    corewise_status status = corewise_model_load(argv[1], NULL, &model);
    if (!status) status = corewise_model_sizes(model, &sizes);
    if (!status) status = corewise_session_new(model, &session);
    size_t width = sizes.embedding_size;
    float *vectors = calloc(count * width, sizeof *vectors);
    if (!status) status = corewise_embed(session, texts, count, NULL, vectors, count * width);
    if (status) fprintf(stderr, "error: %s\n", corewise_last_error());

    for (size_t text = 1; !status && text < count; text++) {
        float product = 0;
        for (size_t at = 0; at < width; at++) product += vectors[at] * vectors[text * width + at];
        printf("%.3f %s\n", product, texts[text]);
    }
    free(vectors);
    corewise_session_free(session);
    corewise_model_free(model);
    return status != COREWISE_STATUS_OK;
}
