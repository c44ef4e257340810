//! Each mistake is a compile error at the user's token, which says what to write instead.

#[test]
fn misuse_is_a_compile_error() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
