#include <subtile/core.hpp>

int main() { return subtile::half_t(1.5F).bits() == 0x3e00 ? 0 : 1; }
