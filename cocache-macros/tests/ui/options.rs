#[renamed::cocache(value = String)]
trait Repo0 {}

#[renamed::cocache(name = "user")]
trait Repo1 {}

#[renamed::cocache(name = "user", value = String, tll = "1h")]
trait Repo2 {}

#[renamed::cocache(name = "user", value = String, ttl = 60)]
trait Repo3 {}

#[renamed::cocache(name = "user", value = String, ttl = "soon")]
trait Repo4 {}

#[renamed::cocache(name = "a", name = "b", value = String)]
trait Repo5 {}

#[renamed::cocache(name = "user", value = String, local(size = 1))]
trait Repo6 {}

fn main() {}
