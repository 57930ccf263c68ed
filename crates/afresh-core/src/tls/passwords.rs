//! Finds the password that fits, within a limit on the work for one file.

use secrecy::{ExposeSecret, SecretString};
use zeroize::Zeroizing;

use super::error::ParseError;

/// The passwords to try on one file.
pub(super) struct Passwords<'a> {
    /// The password that last worked comes first.
    candidates: Vec<Candidate<'a>>,
    pub are_given: bool,
}

struct Candidate<'a> {
    password: &'a str,
    /// The budget is per password, so that adding a password never makes a file too costly to open.
    iterations_left: u64,
}

impl<'a> Passwords<'a> {
    /// With none given, the empty one is tried.
    pub fn new(given: &'a [SecretString]) -> Self {
        let all = given.iter().map(ExposeSecret::expose_secret);
        let all = all.chain(given.is_empty().then_some(""));
        let candidate = |password| Candidate { password, iterations_left: MAX_FILE_ITERATIONS };
        Self { candidates: all.map(candidate).collect(), are_given: !given.is_empty() }
    }

    /// Calls `attempt` with each password, at a cost of `iterations` each. Returns the first
    /// success and its password.
    pub fn find<T>(
        &mut self,
        iterations: u64,
        mut attempt: impl FnMut(&str) -> Option<T>,
    ) -> Result<(T, &'a str), ParseError> {
        let mut error = ParseError::Unopenable(if self.are_given { WRONG } else { MISSING });
        for index in 0..self.candidates.len() {
            let Candidate { password, iterations_left } = self.candidates[index];
            let Some(left) = iterations_left.checked_sub(iterations) else {
                error = ParseError::Unopenable(TOO_MANY);
                continue;
            };
            self.candidates[index].iterations_left = left;
            if let Some(found) = attempt(password) {
                self.candidates[..=index].rotate_right(1);
                return Ok((found, password));
            }
        }
        Err(error)
    }
}

/// Big-endian, as Java and PKCS#12 take a password.
pub(super) fn utf16(password: &str) -> Zeroizing<Vec<u8>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * password.len() + 2));
    bytes.extend(password.encode_utf16().flat_map(u16::to_be_bytes));
    bytes
}

/// PKCS#12 ends a password with a null character. Some writers leave that off an empty one.
pub(super) fn pkcs12_forms(password: &str) -> impl Iterator<Item = Zeroizing<Vec<u8>>> {
    let mut terminated = utf16(password);
    terminated.extend([0, 0]);
    [terminated].into_iter().chain(password.is_empty().then(Zeroizing::default))
}

/// Refuses a count that would take more than a second or so.
pub(super) fn affordable(iterations: u32) -> Result<u32, ParseError> {
    if iterations <= MAX_ITERATIONS { Ok(iterations) } else { Err(TOO_COSTLY) }
}

pub(super) const TOO_COSTLY: ParseError = ParseError::Unopenable(
    "asks for too much work to derive its key; encrypt it with at most 1,000,000 iterations",
);
const TOO_MANY: &str = "asks for more than 20,000,000 iterations in all; split it, or use fewer";
const WRONG: &str = "cannot be decrypted: wrong password, or damaged; check the password";
const MISSING: &str = "is encrypted; give its password";

const MAX_ITERATIONS: u32 = 1_000_000;
const MAX_FILE_ITERATIONS: u64 = 20_000_000;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_password_has_its_own_budget_and_the_last_that_fitted_comes_first() {
        let given = ["wrong".into(), "right".into()];
        let (mut passwords, mut attempts) = (Passwords::new(&given), 0);
        let mut find = || {
            passwords.find(MAX_ITERATIONS.into(), |password| {
                attempts += 1;
                (password == "right").then_some(())
            })
        };
        (0..20).for_each(|_| assert_eq!(find().unwrap().1, "right"));
        assert_eq!(find().unwrap_err().to_string(), TOO_MANY);
        assert_eq!(attempts, 22);
    }
}
