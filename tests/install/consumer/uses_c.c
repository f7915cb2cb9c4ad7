#include <subtile/subtile.h>

int main(void) {
  int64_t size = 0;
  return subtile_format_block_size("q4_0", &size) == SUBTILE_OK && size == 32 ? 0 : 1;
}
