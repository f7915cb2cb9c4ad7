#pragma once

#include <gmock/gmock.h>

#include <subtile/error.hpp>

/// The statement must throw an `Error` whose message holds `text`.
#define EXPECT_REFUSAL(statement, text) \
  EXPECT_THAT([&] { statement; },       \
              ::testing::ThrowsMessage<::subtile::Error>(::testing::HasSubstr(text)))
