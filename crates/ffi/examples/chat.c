// Streams the answer to one question. Ctrl-C stops it.
//
//   cc chat.c $(pkg-config --cflags --libs corewise) -o chat
//   ./chat HuggingFaceTB/SmolLM2-135M-Instruct "What is the capital of France?"

#include <corewise.h>
#include <signal.h>
#include <stdio.h>

static corewise_session *session;

static void interrupt(int number) {
    (void)number;
    corewise_cancel(session);
}

static bool print(const corewise_piece *piece, void *stream) {
    return fwrite(piece->text, 1, piece->length, stream) == piece->length && fflush(stream) == 0;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL QUESTION\n", argv[0]);
        return 2;
    }
    corewise_model *model = NULL;
    corewise_options *options = NULL;
    corewise_message message = {.role = "user", .content = argv[2]};
    corewise_summary summary;

    corewise_status status = corewise_model_load(argv[1], NULL, &model);
    if (!status) status = corewise_session_new(model, &session);
    if (!status) status = corewise_options_new(&options);
    if (!status) status = corewise_options_set_float(options, "temperature", 0);
    if (!status) status = corewise_options_set_int(options, "max_tokens", 256);
    if (!status) {
        signal(SIGINT, interrupt);
        status = corewise_chat(session, &message, 1, options, print, stdout, &summary);
        signal(SIGINT, SIG_DFL);
        puts("");
    }
    if (status) {
        fprintf(stderr, "error: %s\n", corewise_last_error());
    } else {
        fprintf(stderr, "%zu tokens\n", summary.answer_tokens);
    }
    corewise_options_free(options);
    corewise_session_free(session);
    corewise_model_free(model);
    return status != COREWISE_STATUS_OK;
}
