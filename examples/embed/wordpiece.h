/* BERT's tokenizer, for a model that ignores case. */

#ifndef EMBED_WORDPIECE_H
#define EMBED_WORDPIECE_H

#include <stddef.h>
#include <stdint.h>

struct Vocabulary;

/* From a file with a token on each line. Null, with errno set, if it is unreadable or not BERT's.
 */
struct Vocabulary* read_vocabulary(const char* path);
void free_vocabulary(struct Vocabulary* vocabulary);

/* Gives from 2 to `most` tokens, with those for the start and the end, and returns how many. A text
 * that has more is cut short. Returns 0 if it is not UTF-8. */
size_t tokenize(const struct Vocabulary* vocabulary, const char* text, int64_t* tokens,
                size_t most);

#endif
