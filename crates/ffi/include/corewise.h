// Corewise's C API. cbindgen generates this file from crates/ffi/src; do not edit it.
//
// Strings are UTF-8, and end in NUL. No function keeps a pointer that it is given. A null pointer is an error, unless
// the function allows it or its count is 0. A function that makes a handle sets it to null if it fails.

#ifndef COREWISE_H
#define COREWISE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// How a call ended. After any status but OK, `corewise_last_error` says why. Later releases may add codes.
typedef enum corewise_status {
  // It succeeded.
  COREWISE_STATUS_OK = 0,
  // An argument or option is null, malformed, out of range, or of no use with this model.
  COREWISE_STATUS_INVALID_ARGUMENT = 1,
  // The buffer cannot hold the result. Nothing was written to it.
  COREWISE_STATUS_BUFFER_TOO_SMALL = 2,
  // There is no such model file or folder.
  COREWISE_STATUS_NOT_FOUND = 3,
  // The repository cannot supply the model.
  COREWISE_STATUS_DOWNLOAD = 4,
  // The text has more tokens than the model reads.
  COREWISE_STATUS_TOO_LONG = 5,
  // The weights or the KV cache do not fit in memory.
  COREWISE_STATUS_OUT_OF_MEMORY = 6,
  // `corewise_cancel` stopped the call.
  COREWISE_STATUS_CANCELLED = 7,
  // Another call is using the session.
  COREWISE_STATUS_BUSY = 8,
  // The threads that the call needs stayed behind in the parent process.
  COREWISE_STATUS_FORKED = 9,
  // The model cannot be loaded or run.
  COREWISE_STATUS_FAILED = 10,
  // A bug in Corewise. The session, if there was one, is now empty.
  COREWISE_STATUS_PANIC = 11,
} corewise_status;

// Why an answer ended.
typedef enum corewise_finish {
  // The model ended it, or it reached a stop string or completed its schema.
  COREWISE_FINISH_STOP = 0,
  // It reached `max_tokens`, or the context is full.
  COREWISE_FINISH_LENGTH = 1,
  // The callback returned false.
  COREWISE_FINISH_CALLBACK = 2,
} corewise_finish;

// A model in memory, with its worker threads. Any number of threads may use it at once.
typedef struct corewise_model corewise_model;

// Options by name. The call that is given them checks the names and values, and keeps no reference. Null gives the
// defaults.
typedef struct corewise_options corewise_options;

// One sequence of tokens with its KV cache. It serves one call at a time, from any thread, and refuses a second.
// Sessions of one model take turns on its workers.
typedef struct corewise_session corewise_session;

// One turn of a conversation.
typedef struct corewise_message {
  // "system", "user", "assistant" or "tool".
  const char *role;
  // What was said. Control tokens that it spells stay text.
  const char *content;
  // Null, or a JSON object of further fields for the chat template, such as `tool_calls`.
  const char *fields;
} corewise_message;

// A well-formed call of a tool that was offered.
typedef struct corewise_tool_call {
  // The tool's name.
  const char *name;
  // A JSON object.
  const char *arguments;
} corewise_tool_call;

// One token of an answer. It lasts until the callback returns.
typedef struct corewise_piece {
  // Whole UTF-8 characters, and then a NUL. It is empty while part of a character, a stop string or a tag waits.
  const char *text;
  // The text's length in bytes.
  size_t length;
  // The token's id.
  uint32_t token;
  // Its log-probability if the option `logprobs` is set, and otherwise NaN.
  double logprob;
  // More of the model's thought, which is no part of `text`, or "". Only a chat has thoughts and calls.
  const char *reasoning;
  // The calls of the option `tools` that this token completes.
  const struct corewise_tool_call *calls;
  // How many those are.
  size_t call_count;
} corewise_piece;

// Takes a piece and the caller's `data`, on the caller's thread, and returns whether to go on. It must return: no
// `longjmp`, and no C++ exception.
typedef bool (*corewise_callback)(const struct corewise_piece *piece, void *data);

// How an answer went.
typedef struct corewise_summary {
  // Why it ended.
  enum corewise_finish finish;
  // The length of its prompt.
  size_t prompt_tokens;
  // How many of those the session held already.
  size_t cached_tokens;
  // The tokens that went to the callback.
  size_t answer_tokens;
} corewise_summary;

// A model's sizes.
typedef struct corewise_sizes {
  // The number of token ids, and of logits.
  size_t vocab_size;
  // The most tokens that a session holds.
  size_t context_length;
  // The length of an embedding, or 0 if it gives none.
  size_t embedding_size;
  // The number of workers.
  size_t threads;
} corewise_sizes;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Answers a conversation of `count` messages, through the model's chat template. `summary` may be null.
//
// Pass the whole conversation each time: the session computes only what follows the tokens that it already holds.
enum corewise_status corewise_chat(struct corewise_session *session,
                                   const struct corewise_message *messages,
                                   size_t count,
                                   const struct corewise_options *options,
                                   corewise_callback callback,
                                   void *data,
                                   struct corewise_summary *summary);

// Continues a text as it is, or has an encoder-decoder answer it. `summary` may be null.
//
// The prompt replaces the session's tokens. Control tokens that it spells take effect.
enum corewise_status corewise_generate(struct corewise_session *session,
                                       const char *prompt,
                                       const struct corewise_options *options,
                                       corewise_callback callback,
                                       void *data,
                                       struct corewise_summary *summary);

// Loads a GGUF file, a Hugging Face folder, "owner/repo" or "owner/repo:Q4_K_M". It downloads what is not cached.
enum corewise_status corewise_model_load(const char *source,
                                         const struct corewise_options *options,
                                         struct corewise_model **model);

// Frees a model. Its sessions stay usable, and keep the weights until the last is freed. Null is allowed.
void corewise_model_free(struct corewise_model *model);

// Writes the model's sizes.
enum corewise_status corewise_model_sizes(const struct corewise_model *model, struct corewise_sizes *sizes);

// Writes the token ids of a text. Their number goes to `count`, even if `capacity` is too small.
//
// With `special`, the tokenizer adds its own tokens, such as BOS, and control tokens that the text spells take effect.
enum corewise_status corewise_tokenize(const struct corewise_model *model,
                                       const char *text,
                                       bool special,
                                       uint32_t *tokens,
                                       size_t capacity,
                                       size_t *count);

// Writes the text of `count` tokens, without control tokens, and then a NUL. Its length in bytes goes to `length`, even
// if `capacity` is too small. `capacity` must be more than that.
enum corewise_status corewise_detokenize(const struct corewise_model *model,
                                         const uint32_t *tokens,
                                         size_t count,
                                         char *text,
                                         size_t capacity,
                                         size_t *length);

// Makes an empty set of options.
enum corewise_status corewise_options_new(struct corewise_options **options);

// Frees options. Null is allowed.
void corewise_options_free(struct corewise_options *options);

// Sets a switch, such as `ignore_eos`.
enum corewise_status corewise_options_set_bool(struct corewise_options *options, const char *name, bool value);

// Sets an integer, such as `max_tokens`.
enum corewise_status corewise_options_set_int(struct corewise_options *options, const char *name, int64_t value);

// Sets a finite number, such as `temperature`.
enum corewise_status corewise_options_set_float(struct corewise_options *options, const char *name, double value);

// Sets a text, such as `stop` or `quantize`.
enum corewise_status corewise_options_set_string(struct corewise_options *options, const char *name, const char *value);

// Sets any option from JSON, such as `json_schema` or a list for `stop`. "null" restores the default.
enum corewise_status corewise_options_set_json(struct corewise_options *options, const char *name, const char *value);

// Opens an empty session.
enum corewise_status corewise_session_new(const struct corewise_model *model, struct corewise_session **session);

// Frees a session, which no call may be using. Null is allowed.
void corewise_session_free(struct corewise_session *session);

// Makes the call that is using the session fail before its next step, also within a long prompt. Unless the weights are
// streamed, it also stops the one step that embeds a long text. If there is no such call, it has no effect. Any thread
// may call it, and with a valid session so may a signal handler.
enum corewise_status corewise_cancel(const struct corewise_session *session);

// Appends `count` tokens, and computes the logits of the token after them. If it fails, it appends none.
//
// After an answer, the session holds the prompt and each token that went to the callback.
enum corewise_status corewise_feed(struct corewise_session *session, const uint32_t *tokens, size_t count);

// Writes the `vocab_size` logits from the last `corewise_feed`. That call must have succeeded, with no answer or
// `corewise_truncate` since.
enum corewise_status corewise_logits(struct corewise_session *session, float *logits, size_t capacity);

// Writes the tokens that the session holds. Their number goes to `count`, even if `capacity` is too small.
enum corewise_status corewise_session_tokens(struct corewise_session *session,
                                             uint32_t *tokens,
                                             size_t capacity,
                                             size_t *count);

// Makes the session forget all but its first `count` tokens.
enum corewise_status corewise_truncate(struct corewise_session *session, size_t count);

// Writes a vector of `embedding_size` floats for each of `count` texts, one after another. `capacity` counts floats.
//
// A text that is longer than the model's own length is cut, unless the option `truncate` is false.
enum corewise_status corewise_embed(struct corewise_session *session,
                                    const char *const *texts,
                                    size_t count,
                                    const struct corewise_options *options,
                                    float *vectors,
                                    size_t capacity);

// The UTF-8 message of this thread's last failed call, or "". It lasts until another call fails on this thread.
const char *corewise_last_error(void);

// The library's version, such as "0.2.0".
const char *corewise_version(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* COREWISE_H */
