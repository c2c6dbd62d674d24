// The choice between the system's theme, light and dark.

const key = 'heirmq-theme';
const themes = ['auto', 'light', 'dark'];

export function offerThemes(button) {
  const apply = (theme) => {
    document.documentElement.dataset.theme = theme;
    button.textContent = `Theme: ${theme}`;
  };
  button.onclick = () => {
    const next = themes[(themes.indexOf(document.documentElement.dataset.theme) + 1) % themes.length];
    localStorage.setItem(key, next);
    apply(next);
  };
  apply(localStorage.getItem(key) ?? 'auto');
}
