#include "tests/tools/systoled/config/config_fixture.hpp"

namespace systole {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using key_file_test = test::config_fixture;

TEST_F(key_file_test, a_key_is_never_overwritten) {
    EXPECT_THAT(test::get_error_message([&] { create_key_file(key_path); }), HasSubstr("already exists"));
}

TEST_F(key_file_test, key_rotation_enforces_step_order) {
    const auto file = directory.get_path() / "key";
    create_key_file(file);
    const net::cluster_key first_key = read_key_file(file).at(0);
    EXPECT_THROW(rotate_key_file(file, key_rotation_step::retire), std::runtime_error);
    rotate_key_file(file, key_rotation_step::add);
    const net::cluster_key second_key = read_key_file(file).at(1);
    EXPECT_THAT(read_key_file(file), ElementsAre(first_key, testing::Ne(first_key)));
    EXPECT_THROW(rotate_key_file(file, key_rotation_step::add), std::runtime_error);
    rotate_key_file(file, key_rotation_step::promote);
    rotate_key_file(file, key_rotation_step::retire);
    EXPECT_THAT(read_key_file(file), ElementsAre(second_key));
}

}  // namespace
}  // namespace systole
