#include "tests/tools/systoled/config/config_fixture.hpp"

namespace systole {
namespace {

using testing::HasSubstr;

using metrics_config = test::config_fixture;

TEST_F(metrics_config, metrics_are_disabled_without_listen_address) {
    EXPECT_EQ(load_config("").metrics, std::nullopt);
    EXPECT_EQ(load_config("[metrics]\nlisten = \"::1\"\npeers = [\"db*\"]").metrics,
              (metrics_settings{net::parse_endpoint("[::1]:9380"), {"db*"}}));
    EXPECT_THAT(get_error("[metrics]"), HasSubstr("a.toml:3: [metrics] has no `listen`"));
    EXPECT_THAT(get_error("[metrics]\nlisten = \"::1\"\npeers = true"),
                HasSubstr("a.toml:5: `peers` has the wrong type"));
}

}  // namespace
}  // namespace systole
