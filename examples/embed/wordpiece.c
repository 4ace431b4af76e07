#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier, readability-identifier-naming) */

#include "wordpiece.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { longest_word = 100, word_bytes = 4 * longest_word };

struct Vocabulary {
  char* text;
  struct hsearch_data* table; /* From a token to one more than its number. */
  int64_t start, end, unknown;
};

struct Word {
  char bytes[word_bytes];
  size_t size;
  size_t letters;
};

struct Tokens {
  int64_t* all;
  size_t count;
  size_t most;
};

/* -1 if there is none. */
static int64_t number_of(const struct Vocabulary* vocabulary, const char* token) {
  ENTRY* found = NULL;
  hsearch_r((ENTRY){(char*)token, NULL}, FIND, &found, vocabulary->table);
  return found != NULL ? (intptr_t)found->data - 1 : -1;
}

static bool fill_table(struct Vocabulary* vocabulary) {
  size_t lines = 1;
  for (const char* each = vocabulary->text; *each != 0; ++each) lines += *each == '\n';
  if (hcreate_r(2 * lines, vocabulary->table) == 0) return false;
  intptr_t count = 0;
  for (char* rest = vocabulary->text; rest != NULL;) {
    ENTRY* entered = NULL;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    hsearch_r((ENTRY){strsep(&rest, "\n"), (void*)++count}, ENTER, &entered, vocabulary->table);
  }
  vocabulary->start = number_of(vocabulary, "[CLS]");
  vocabulary->end = number_of(vocabulary, "[SEP]");
  vocabulary->unknown = number_of(vocabulary, "[UNK]");
  errno = EINVAL;
  return vocabulary->start >= 0 && vocabulary->end >= 0 && vocabulary->unknown >= 0;
}

struct Vocabulary* read_vocabulary(const char* path) {
  FILE* file = fopen(path, "r");
  if (file == NULL) return NULL;
  struct Vocabulary* made = calloc(1, sizeof *made);
  size_t room = 0;
  if (made != NULL) made->table = calloc(1, sizeof *made->table);
  errno = EINVAL;
  const bool is_read =
      made != NULL && made->table != NULL && getdelim(&made->text, &room, 0, file) > 0;
  fclose(file);
  if (is_read && fill_table(made)) return made;
  free_vocabulary(made);
  return NULL;
}

void free_vocabulary(struct Vocabulary* vocabulary) {
  if (vocabulary == NULL) return;
  if (vocabulary->table != NULL) hdestroy_r(vocabulary->table);
  free(vocabulary->table);
  free(vocabulary->text);
  free(vocabulary);
}

static void add_token(struct Tokens* tokens, int64_t number) {
  if (tokens->count < tokens->most) tokens->all[tokens->count++] = number;
}

/* Takes the longest piece that is known, again and again. It empties the word. */
static void add_word(const struct Vocabulary* vocabulary, struct Word* word,
                     struct Tokens* tokens) {
  const size_t before = tokens->count;
  int64_t number = word->letters > longest_word ? -1 : 0;
  for (size_t begin = 0, end = 0; begin < word->size && number >= 0; begin = end) {
    for (end = word->size; end > begin; --end) {
      char piece[word_bytes + 3];
      snprintf(piece, sizeof piece, "%s%.*s", begin > 0 ? "##" : "", (int)(end - begin),
               word->bytes + begin);
      number = number_of(vocabulary, piece);
      if (number >= 0) break;
    }
    add_token(tokens, number);
  }
  if (number < 0) {
    tokens->count = before;
    add_token(tokens, vocabulary->unknown);
  }
  word->size = word->letters = 0;
}

static bool is_space(int32_t c, utf8proc_category_t kind) {
  return c == '\t' || c == '\n' || c == '\r' ||
         (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP);
}

/* Accents, and what does not print. */
static bool is_dropped(int32_t c, utf8proc_category_t kind) {
  return c == 0xfffd || kind == UTF8PROC_CATEGORY_MN || kind >= UTF8PROC_CATEGORY_CC;
}

/* Punctuation, and Chinese characters. */
static bool stands_alone(int32_t c, utf8proc_category_t kind) {
  if (c < 0x80) return kind != UTF8PROC_CATEGORY_LL && kind != UTF8PROC_CATEGORY_ND;
  return (kind >= UTF8PROC_CATEGORY_PC && kind <= UTF8PROC_CATEGORY_PO) ||
         (c >= 0x3400 && c <= 0x4dbf) || (c >= 0x4e00 && c <= 0x9fff) ||
         (c >= 0xf900 && c <= 0xfaff) || (c >= 0x20000 && c <= 0x2fa1f);
}

size_t tokenize(const struct Vocabulary* vocabulary, const char* text, int64_t* tokens,
                size_t most) {
  uint8_t* apart = utf8proc_NFD((const uint8_t*)text);
  if (apart == NULL) return 0;
  tokens[0] = vocabulary->start;
  struct Tokens found = {tokens, 1, most - 1};
  struct Word word = {.size = 0};
  for (const uint8_t* next = apart; *next != 0;) {
    int32_t c = 0;
    next += utf8proc_iterate(next, -1, &c);
    c = utf8proc_tolower(c);
    const utf8proc_category_t kind = utf8proc_category(c);
    if (is_space(c, kind)) add_word(vocabulary, &word, &found);
    if (is_space(c, kind) || is_dropped(c, kind)) continue;
    if (stands_alone(c, kind)) add_word(vocabulary, &word, &found);
    if (++word.letters <= longest_word)
      word.size += (size_t)utf8proc_encode_char(c, (uint8_t*)word.bytes + word.size);
    if (stands_alone(c, kind)) add_word(vocabulary, &word, &found);
  }
  add_word(vocabulary, &word, &found);
  free(apart);
  tokens[found.count] = vocabulary->end;
  return found.count + 1;
}
