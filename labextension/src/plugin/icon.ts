import { LabIcon } from "@jupyterlab/ui-components";

import svgstr from "./icon.svg";

export const lensIcon = new LabIcon({ name: "autograd-lens:lens", svgstr });
